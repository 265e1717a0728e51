-- Follows common.lua in every script but rebuild.lua. A key whose size is not the
-- one last saved was changed by hand, so the indexes cannot be trusted.
if rebuilding or saved_sizes ~= sizes() then
  return redis.error_reply('REBUILD the indexes of the outbox are being rebuilt')
end
