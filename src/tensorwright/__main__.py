"""`python -m tensorwright`."""

from tensorwright._cli import main

main()
