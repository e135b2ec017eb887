format: 1
roles:
  build:
  - "build.pub"
  qualify:
  - "qualify.pub"
  release:
  - "release.pub"
  product:
  - "product.pub"
  validation:
  - "validation.pub"
