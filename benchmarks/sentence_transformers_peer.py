"""For each line of JSON texts read, embed them with sentence-transformers and print the first."""

import json
import sys

from sentence_transformers import SentenceTransformer

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
model.max_seq_length = int(sys.argv[1])
for line in sys.stdin:
    print(json.dumps(model.encode(json.loads(line))[0].tolist()), flush=True)
