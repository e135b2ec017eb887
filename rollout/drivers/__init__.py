"""Carry out the machines' steps on real hosts. Ansible makes every change."""
