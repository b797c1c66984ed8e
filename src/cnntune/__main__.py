from cnntune.cli.main import main

main()
