"""What every layer needs: errors, shapes, atomic files, optional imports, cancellation, forks.

Nothing here imports another layer. Errors are worded with the helpers in `errors`:

>>> from tensorwright._base.errors import no_such
>>> no_such("input", "Mask", ["ids", "mask"])
"There is no input called 'Mask'. Did you mean 'mask'? The inputs are 'ids', 'mask'."
"""
