"""The files and objects that a configured cluster has. Pure: nothing here touches a guest."""
