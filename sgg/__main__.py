from sgg.cli import main

if __name__ == "__main__":  # Dask's spawned workers import this file too
    main()
