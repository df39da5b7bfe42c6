from formrisk.cli.app import main

main()
