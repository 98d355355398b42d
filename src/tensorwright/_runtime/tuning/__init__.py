"""Measuring the correct ways to run a model, and remembering the fastest.

For `session.tune(examples)`, `candidates` lists choices such as "fused, 1 thread". `search`
compiles each, checks its answers on the `workload` and times it. The winner goes in the `cache`,
where later sessions of the same model on the same machine find it.
"""
