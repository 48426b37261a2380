service_sources = files('name_lock.c', 'prometheus.c', 'schema.c')
