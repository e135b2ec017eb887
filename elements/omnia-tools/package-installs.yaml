# What Omnia's playbooks run and import on the VIP's host.
git:
iputils-ping:
jq:
make:
openssh-client:
openssl:
python3-jsonpatch:
python3-kubernetes:
python3-pymysql:
python3-requests:
python3-yaml:
sshpass:
