SELECT name, lease FROM {schema}.workers WHERE NOT gone AND expires_at >= {schema}.now_ms()
