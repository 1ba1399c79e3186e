"""`--task lift` and `--task place`. They use only what a subclass of your own can use."""
