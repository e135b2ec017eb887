openssh-server:
