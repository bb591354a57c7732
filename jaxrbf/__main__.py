from jaxrbf.cli import main

main(prog_name="jaxrbf")
