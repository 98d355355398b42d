"""Reading, cutting and editing ONNX graphs, for the engines and the planner alike."""
