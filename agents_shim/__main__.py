from agents_shim.cli import main

main()
