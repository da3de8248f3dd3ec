# Only this file's top level names the class, and Ruby frees that code once it has run.
class Unmentioned
  @tag = blob

  def work = 1
end
