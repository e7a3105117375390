from psij_ext.cli.main import main

raise SystemExit(main())
