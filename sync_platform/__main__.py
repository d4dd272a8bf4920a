from sync_platform.cli.main import main

main()
