from submitit_psij.node import main

main()
