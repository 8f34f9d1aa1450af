-- ARGV: the earliest minute. Returns a minute, a queue and its three numbers for each that it has.
local minutes, rows = base .. 'throughput', {}
for _, minute in ipairs(redis.call('ZRANGE', minutes, ARGV[1], '+inf', 'BYSCORE')) do
  local key = minutes .. ':' .. minute
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if sub(field, 1, 1) == 'c' then
      local queue = sub(field, 2)
      rows[#rows + 1] = { minute, queue, unpack(redis.call('HMGET', key, field, 'f' .. queue, 'i' .. queue)) }
    end
  end
end
return rows
