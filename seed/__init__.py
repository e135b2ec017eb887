"""The ISOs that give a guest its identity."""
