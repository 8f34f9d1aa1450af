-- ARGV: the name of a hash, and a cursor. Returns the next cursor, and some of the hash's fields.
local page, fields = call('HSCAN', ARGV[1], ARGV[2], 'COUNT', 1000), {}
for n = 1, #page[2] / 2 do fields[n] = page[2][2 * n - 1] end
return { page[1], fields }
