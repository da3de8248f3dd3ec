# Does the block between "ready" and "done", as the programs in tests/cases do.
def between_waits
  $stdout.sync = true
  puts 'ready'
  $stdin.gets
  yield
  puts 'done'
  $stdin.gets
  exit!(0)
end

$VERBOSE = nil
KEPT = []
