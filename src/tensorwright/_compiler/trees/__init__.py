"""Tree ensembles. The trees stay data, and three small kernels serve every model.

1. `reading` turns any of ONNX's three operators into flat arrays, and refuses malformed ones.
2. `forest` gives every branch one form: whether a feature's `keys` value lies in a range.
3. `walks` follows several rows, or several trees, down their branches at once. It takes any tree.
4. `sweeps` is for small trees and many rows. It tries every split on a vector of rows.
5. `scoring` chooses between those two, and `finishing` turns sums into scores and labels.
6. `contributions` gives each feature's TreeSHAP value.

`blocks` is what the kernels share, and `launching` runs any of them over a call's rows.

So `x[3] <= 0.5`, with NaN going the same way, becomes "go right if the key of `x[3]` is above the
key of 0.5", where NaN has the lowest key.
"""
