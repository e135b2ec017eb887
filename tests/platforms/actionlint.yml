# From conda-forge, for the test of the example workflow.
name: actionlint
version: 1.7.12
build: h8bc977c_0
sha256: 1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209
size: 2131192
license: MIT
