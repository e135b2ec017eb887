# From conda-forge. Debian's packages are resolved at build time, because Debian drops old versions.
coredns:
  name: coredns
  version: 1.8.4
  build: ha8f183a_0
  sha256: c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e
  size: 13820267
  license: Apache-2.0
  extension: tar.bz2
# Omnia's playbooks are written for Helm 3. Helm 4 applies on the server, where their patches would conflict.
helm:
  name: kubernetes-helm
  version: 3.19.0
  build: h519d9b9_0
  sha256: fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899
  size: 13138650
  license: Apache-2.0
kubernetes:
  1.34.3:
    - name: kubernetes-client
      version: 1.34.3
      build: h6950dcc_0
      sha256: 1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e
      size: 26335888
      license: Apache-2.0
    - name: kubernetes-node
      version: 1.34.3
      build: h6950dcc_0
      sha256: d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16
      size: 41702021
      license: Apache-2.0
    - name: kubernetes-server
      version: 1.34.3
      build: h6950dcc_0
      sha256: 631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907
      size: 62080794
      license: Apache-2.0
  1.33.4:
    - name: kubernetes-client
      version: 1.33.4
      build: hc050d84_0
      sha256: 70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1
      size: 26160218
      license: Apache-2.0
    - name: kubernetes-node
      version: 1.33.4
      build: hc050d84_0
      sha256: 9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa
      size: 49436300
      license: Apache-2.0
    - name: kubernetes-server
      version: 1.33.4
      build: hc050d84_0
      sha256: a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9
      size: 73267196
      license: Apache-2.0
