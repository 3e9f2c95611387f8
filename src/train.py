"""`python -m train`: medkin's command line."""

from medkin.cli.main import main

if __name__ == "__main__":
    main()
