# The programs that make and check evidence. None of them enters the disk.
syft:
  name: syft
  version: 1.44.0
  build: hfc2019e_0
  sha256: 52dd0df33a38f6c4d226431bba6da36e6af9a7ed85d1f30c6909bb307bca5f90
  size: 48935038
  license: Apache-2.0
osv_scanner:
  name: osv-scanner
  version: 2.2.2
  build: hfc2019e_0
  sha256: c2299c6fae8f56728af112ab161ea10e04abab49c315a3a9b419f6892f5a659c
  size: 16137671
  license: Apache-2.0
# Only the tests run it.
cosign:
  name: cosign
  version: 3.0.4
  build: ha1ccbab_0
  sha256: 047e710de2ebe65c847d811f9f9d8cc39fec1ecca160ef2d38522bd5e825793b
  size: 26138396
  license: Apache-2.0
