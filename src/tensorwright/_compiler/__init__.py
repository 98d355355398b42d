"""From a graph to machine code.

Take `y = gelu(x @ w + b)`, where `x` is `[rows, 512]`:

1. `graph` translates the imported ops into nodes: an `Input`, two `Constant`s, a `MatMul` and two
   `Map`s, with every size an expression.
2. `network` runs the `passes`. They prove that the rows are independent, cut the graph down to one
   row, and make the product and the bias one `Dense` node.
3. `lowering` decides which nodes are stored, and gives each of those a kernel. Here the `Gelu` is
   stored, and the dense kernel computes it from sums that are still in the cache.
4. `binary` has the `kernels` write their assembly with `llvm`, compiles it, and packs `w`.
5. For each call, `geometry` checks the shapes and cuts the rows into chunks, and `launching` makes
   one native call, in which the `runtime`'s threads share the kernels' tasks.

`trees` scores ensembles, with the same `llvm` and `runtime`.
"""
