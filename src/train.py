"""`python -m train`: medkin's command line."""

from medkin.commands.cli import main

if __name__ == "__main__":
    main()
