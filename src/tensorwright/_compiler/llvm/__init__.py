"""Writing LLVM assembly with Python operators, and compiling it in this process.

>>> from tensorwright._compiler.llvm import jit
>>> from tensorwright._compiler.llvm.assembly import Assembly, module_text
>>> import ctypes
>>> code = Assembly(jit.host(), parameters=2)
>>> target, number = code.parameters
>>> code.store(target, number * number)
>>> square = jit.MachineCode(module_text({"square": code}), jit.host()).function("square", 2)
>>> result = (ctypes.c_int64 * 1)()
>>> square(result, 7)
>>> result[0]
49
"""
