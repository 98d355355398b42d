"""What surrounds a network, with one file for each task.

For `sentence-transformers/all-MiniLM-L6-v2`:

1. `catalog` finds in `modules.json` that the model makes embeddings.
2. `_sources.network_choice` finds the family in `config.json`: BERT, on `model.safetensors`.
3. `embedding` tokenizes the input, calls that network, and adds the modules that follow it: mean
   pooling, and normalisation.
4. The workbench, which has collected the weights and the inner values' names, exports the graph.
"""

from tensorwright._sources.tasks.catalog import assemble

__all__ = ["assemble"]
