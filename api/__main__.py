from twinrl.cli.main import main

main()
