-- Applies one op to one key. The op's fields are described in package ledger.
--
-- The key is a hash. In version 1 of the stored format, each field holds
-- little-endian doubles, and then unsigned 32-bit integers:
--
--   s  Doubles: the debt in tokens; its time, or the window's start; the period,
--      or the window's length; the end of the ban; the end of the last grant; the
--      next sweep of holders; the end of the last lease.
--      Integers: tokens per period, or 0 for a window; slots in use.
--   w  Only for a calendar window. Doubles: 0; the window's end. Integers: 0; 2; 0.
--   h  Only for a sliding window. Doubles, for each of up to 20 entries, oldest
--      first: its time; its tokens.
--   8 random bytes, one field for each holder.
--      Doubles: the number of its last call; the end of its lease.
--      Integers: slots held; requests admitted and tokens granted by that call.
--
-- A sliding window may also be stored with no h, and a w that has the previous
-- window's tokens first and 1 in place of 2. It opens with each window's tokens
-- spread evenly over that window.
--
-- A key expires when its debt, its ban and its last lease have all ended. While
-- it has a debt, a holder's field stays for an hour after its lease.
--
-- Times are microseconds on the server's clock. Numbers travel and are stored
-- as packed doubles, since Lua's text form of one keeps only 14 digits.
-- Up to 64 bytes a value, the server keeps a hash in its compact form.
local STATE, STATE_SIZE, HOLDER, HOLDER_SIZE = '<dddddddI4I4', 64, '<ddI4I4I4', 28
local SLIDING, CALENDAR = 1, 2
local MAX_ENTRIES, RECEIPT_LIFE = 20, 3600e6 -- as in packages tracker and ledger
local key, holder, op = KEYS[1], ARGV[1], ARGV[2]
local seq, kind, period, count, size, slots, failures, ban, lease, grantLife, from, firstEnd, secondEnd,
  touch, reset, returned, window, lates, capped, owed, held, ahead, tried, lenient,
  costs = struct.unpack('<dddddddddddddddddddddddd', op)
local max, min = math.max, math.min

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

-- The server knows no time zones, so the op says when the periods around now end.
if kind == CALENDAR and (now < from or now >= secondEnd) then
  return redis.error_reply('WEIRCLOCK ' .. time[1])
end

local stored = redis.pcall('HMGET', key, 's', holder, 'w', 'h')
if stored.err and not string.find(stored.err, 'WRONGTYPE', 1, true) then
  return stored
elseif stored.err or stored[1] and #stored[1] ~= STATE_SIZE then
  redis.call('DEL', key) -- not of our making
  stored = {}
end

local debt, since, per, banned, lent, sweep, kept, regain, busy = 0, now, period, 0, 0, now + lease, 0, count, 0
local last, leased, mine, admitted, granted, _ = 0, 0, 0, 0, 0, nil
local shape, previous = 0, 0
if stored[1] then
  debt, since, per, banned, lent, sweep, kept, regain, busy = struct.unpack(STATE, stored[1])
  if stored[2] and #stored[2] == HOLDER_SIZE then
    last, leased, mine, admitted, granted = struct.unpack(HOLDER, stored[2])
  end
  -- Field w makes a window a calendar one, or a sliding one of the older form. It is
  -- laid out as a holder with no slots.
  if stored[3] and #stored[3] == HOLDER_SIZE and regain == 0 then
    previous, _, _, shape = struct.unpack(HOLDER, stored[3])
  end
end

-- A sliding window's history is a time and tokens for each entry, oldest first. Type
-- history in package tracker explains it. The tokens add up to the debt.
local history, changed = {}, false

local function record(tokens, at)
  local n = #history
  debt = debt + tokens
  local full = n == 2 * MAX_ENTRIES
  if tokens == 0 then
    return
  elseif n > 0 and (at <= history[n - 1] or full and history[n] + tokens <= debt / 10) then
    history[n] = history[n] + tokens
    return
  elseif full then
    local best = 2
    for i = 4, n - 2, 2 do
      best = history[i] + history[i + 2] < history[best] + history[best + 2] and i or best
    end
    history[best] = history[best] + table.remove(history, best + 2)
    table.remove(history, best + 1)
    n = n - 2
  end
  history[n + 1], history[n + 2] = at, tokens
end

local function dropPast()
  while history[1] and history[1] + per <= now do
    table.remove(history, 1)
    debt = debt - table.remove(history, 1)
  end
end

-- The debt has come down at the pace it was last charged at. A clock that has
-- stepped back pays nothing off.
if regain > 0 then
  if now > since then
    debt, since = max(debt - (now - since) * regain / per, 0), now
  end
elseif shape == SLIDING then
  -- The older form has only the sums of two windows. Each is spread over its own.
  local sums = { previous, debt }
  debt = 0
  for w = 1, 2 do
    for i = 1, MAX_ENTRIES do
      local at = math.floor(since + (w - 2 + i / MAX_ENTRIES) * per)
      if at + per > now then
        record(math.floor(sums[w] * i / MAX_ENTRIES) - math.floor(sums[w] * (i - 1) / MAX_ENTRIES), min(at, now))
      end
    end
  end
  since, changed = now, true
elseif stored[1] and stored[4] and #stored[4] % 16 == 0 and #stored[4] <= 16 * MAX_ENTRIES then
  history = { struct.unpack('<' .. string.rep('d', #stored[4] / 8), stored[4]) }
  history[#history] = nil -- the offset that unpack ends with
  shape, since = SLIDING, now
  dropPast()
elseif now >= since + per then
  debt = 0
end

-- Another plan or policy takes the debt over in tokens. A window keeps its start if
-- it keeps its length, or is and stays a fixed one.
local function convert()
  local length = kind == CALENDAR and (now < firstEnd and firstEnd or secondEnd) - since or period
  if period == 0 or per == length and regain == count and shape == kind then
    return false
  end
  if kind == SLIDING then
    per, since = length, now
    if shape ~= SLIDING then
      debt = math.ceil(debt)
      history = debt > 0 and { now, debt } or {}
    end
    dropPast()
  elseif kind == CALENDAR or count + regain == 0 and per == length then
    debt = math.ceil(debt)
  elseif count + regain + shape + kind > 0 then
    debt, since = count > 0 and debt or math.ceil(debt), now
  elseif now >= since + period then
    debt = 0
  end
  per, regain, shape = length, count, kind
  history = shape == SLIDING and history or {}
  return true
end

-- When the debt will have come down to room tokens, or a century from now.
local function paid(room)
  local wait = per
  if regain > 0 then
    wait = (debt - room) * per / regain
  elseif shape == SLIDING then
    local rest, i = debt, 0
    while rest > room and i < #history do
      i = i + 2
      wait, rest = history[i - 1] + per - since, rest - history[i]
    end
  end
  return since + min(wait, 3.2e15)
end

local function giveBack(tokens, to)
  if shape == SLIDING then
    local i = #history
    while i > 0 and history[i - 1] > to do
      i = i - 2
    end
    if i > 0 then
      tokens = min(tokens, history[i])
      debt, history[i] = debt - tokens, history[i] - tokens
      if history[i] == 0 then
        table.remove(history, i)
        table.remove(history, i - 1)
      end
    end
  elseif to == (regain == 0 and since or 0) then
    debt = max(debt - tokens, 0)
  end
end

local refunds = costs
costs = costs + 16 * lates
if seq > last then
  admitted, granted = 0, 0

  -- Free the slots whose leases have lapsed, at most ten times a lease. While there is
  -- a debt the receipts stay, for a holder that is cut off and will repeat its op.
  if now >= sweep then
    local fields, soonest = redis.call('HGETALL', key), now + lease
    busy, mine, changed = 0, 0, true
    for i = 1, #fields, 2 do
      local name, number, lapses, n, requests, tokens = fields[i], 0, 0, 0, 0, 0
      if #fields[i + 1] == HOLDER_SIZE then
        number, lapses, n, requests, tokens = struct.unpack(HOLDER, fields[i + 1])
      end
      if name == 's' or name == 'w' or name == 'h' then -- no holder
      elseif lapses > now then
        busy, soonest = busy + n, min(soonest, lapses)
        mine = name == holder and n or mine
      elseif debt == 0 or lapses + RECEIPT_LIFE <= now then
        redis.call('HDEL', key, name)
      elseif n > 0 then
        redis.call('HSET', key, name, struct.pack(HOLDER, number, lapses, 0, requests, tokens))
      end
    end
    sweep = max(soonest, now + lease / 10)
  end

  if reset == 1 then
    debt, history, banned = 0, {}, 0
  end
  giveBack(returned, window)
  for i = 0, lates - 1 do
    giveBack(struct.unpack('<dd', op, refunds + 16 * i))
  end

  -- Only a request converts what is stored: a look at a faster pace would forgive it.
  local asks = costs <= #op or owed > 0 or tried > 0
  if debt == 0 then
    since = now
  end
  if asks and convert() and debt > 0 then
    changed = true
  end
  if debt == 0 then
    since = now
  end
  local before = debt
  debt = min(debt + owed, capped == 1 and max(debt, size) or 2 ^ 52)
  busy = max(busy - mine, 0) + held

  local holds = (slots > 0 or failures == 1) and 1 or 0
  local barred = period > 0 and ban > 0 and banned > now
  while costs <= #op do
    local cost, rest = struct.unpack('<d', op, costs)
    local needs = max(cost, 1)
    if barred or period > 0 and debt + failures * busy > size - needs or slots > 0 and busy >= slots then
      tried = lenient == 1 and tried or needs
      break
    end
    debt, busy = debt + (1 - failures) * cost, busy + holds
    admitted, held, costs = admitted + 1, held + holds, rest
  end
  -- A ban outlasts the wait, so that a refusal during the wait cannot start another.
  if tried > 0 and period > 0 and ban > 0 and not barred and debt > size - tried then
    banned, changed = max(now + ban, math.ceil(paid(size - tried))), true
  end

  -- A window's tokens do not come back, so its grants shrink as it runs out. A sliding
  -- one grants only from its first half.
  if ahead > 0 and costs > #op then
    local room = shape == SLIDING and size / 2 or size
    granted = max(min(ahead, math.floor((room - debt) / (count > 0 and 1 or 4))), 0)
    if granted > 0 then
      debt, lent = debt + granted, now + grantLife
    end
  end

  if shape == SLIDING then
    local tokens = debt - before
    debt = before
    record(tokens, now)
  end

  -- The holder's field is its lease and its receipt. A plain refusal needs neither.
  local signs = owed + admitted + granted + returned + lates + held + mine + reset + touch > 0
  if signs or changed then
    kept = signs and max(kept, now + lease) or kept
    local state = struct.pack(STATE, debt, since, per, banned, lent, min(sweep, now + lease), kept, regain, busy)
    if signs then
      redis.call('HSET', key, 's', state, holder, struct.pack(HOLDER, seq, now + lease, held, admitted, granted))
    else
      redis.call('HSET', key, 's', state)
    end
    if shape == CALENDAR then
      redis.call('HSET', key, 'w', struct.pack(HOLDER, 0, since + per, 0, shape, 0))
    elseif stored[3] then
      redis.call('HDEL', key, 'w')
    end
    if history[1] then
      redis.call('HSET', key, 'h', struct.pack('<' .. string.rep('d', #history), unpack(history)))
    elseif stored[4] then
      redis.call('HDEL', key, 'h')
    end
    mine, changed = held, true
  end
else
  changed = false
end

if changed or stored[1] and redis.call('PTTL', key) == -1 then
  redis.call('PEXPIREAT', key, math.ceil(max(debt > 0 and paid(0) or 0, banned, kept) / 1000))
end

convert() -- for the reply alone
local current = regain == 0 and debt > 0 and (history[#history - 1] or since) or 0
local charged = current
if seq <= last and current > 0 then -- it was applied when its lease began
  local applied = math.floor(leased - lease + 0.5)
  charged = shape == SLIDING and applied or applied >= since and since or 0
end
local reply = struct.pack('<dddddddd', admitted, granted, debt, charged,
  current > 0 and count == 0 and current + per - now or 0, max(banned - now, 0), max(lent - now, 0), max(busy - mine, 0))
if history[1] then
  for i = 1, #history, 2 do
    history[i] = max(now - history[i], 0)
  end
  reply = reply .. struct.pack('<' .. string.rep('d', #history), unpack(history))
end
return reply
