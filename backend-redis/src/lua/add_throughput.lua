-- ARGV: the oldest minute to keep; and then a minute, a queue and its three numbers, again and again.
local minutes = base .. 'throughput'
for at = 2, #ARGV, 5 do
  local minute, queue = ARGV[at], ARGV[at + 1]
  redis.call('ZADD', minutes, minute, minute)
  for n, letter in ipairs({ 'c', 'f', 'i' }) do
    redis.call('HINCRBY', minutes .. ':' .. minute, letter .. queue, ARGV[at + 1 + n])
  end
end
for _, minute in ipairs(redis.call('ZRANGE', minutes, '-inf', '(' .. ARGV[1], 'BYSCORE')) do
  redis.call('UNLINK', minutes .. ':' .. minute)
  redis.call('ZREM', minutes, minute)
end
