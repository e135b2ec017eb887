.PHONY: schemas
schemas: setup
	$(BIN)/python schemas/generate.py
