"""What every layer needs: errors, shapes, atomic files, optional imports, cancellation, forks."""
