from boincwrap_tools.cli import main

main()
