"""The engine that runs machine code from `_compiler`. `_planning` chooses what it gets.

`regions` compiles a network or a chain of arithmetic, and `forests` a tree ensemble. `stepping`
compiles one step of a decoder, whose cache is written in place.
"""
