-- Follows bulk.lua in every script of the outbox. README.md describes the keys, and the
-- headers and members in them. Numbers travel as 8 bytes, most significant first.
local meta, headers, bodies, notes, index, ids, uniques, writers, notices, entries, versions, expiries, history, receipts = unpack(KEYS)
local ARGV, call, encode, decode, sub, byte = ARGV, redis.call, struct.pack, struct.unpack, string.sub, string.byte
local FORMAT = '2'

local function bytes_of(n) return encode('>I8', n) end
local function number_of(bytes, at) return (decode('>I8', bytes, at or 1)) end
-- Lua's own conversion keeps only 14 digits.
local function digits(n) return string.format('%d', n) end

local function microseconds()
  local clock = call('TIME')
  return clock[1] * 1e6 + clock[2]
end

-- Returns the size of each key. It fails on a key of the wrong type.
local function sizes()
  return encode('>I8I8I8I8I8I8I8I8I8I8I8I8I8',
    call('HLEN', entries), call('ZCARD', history), call('HLEN', receipts), call('HLEN', headers), call('HLEN', bodies),
    call('HLEN', notes), call('ZCARD', index), call('HLEN', ids), call('ZCARD', uniques), call('HLEN', writers),
    call('ZCARD', notices), call('ZCARD', versions), call('ZCARD', expiries))
end

-- Ends every script that writes. Since it always changes something, WAIT covers
-- a repeated call too.
local function save(...)
  call('HSET', meta, 'sizes', sizes(), ...)
end

local format, saved_sizes, rebuilding = unpack(call('HMGET', meta, 'format', 'sizes', 'rebuilding'))
if format and format ~= FORMAT then
  return redis.error_reply('FORMAT the outbox has format version ' .. sub(format, 1, 20) .. ', newer than this Parsec\'s ' .. FORMAT .. '; upgrade Parsec')
end
