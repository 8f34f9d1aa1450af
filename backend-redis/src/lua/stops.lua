-- Returns the texts of the latest stops, newest first.
return call('ZRANGE', 'stops', 0, 999, 'REV')
