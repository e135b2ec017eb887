"""omnia-guest: the administrator's command. It never reaches a hypervisor."""
