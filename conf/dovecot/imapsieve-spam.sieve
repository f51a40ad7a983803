# A message was put in Junk.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables"];

if environment :matches "imap.user" "*" {
    pipe :copy "imapsieve-learn" ["spam", "${1}"];
}
