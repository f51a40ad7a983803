# A message was taken out of Junk. Deleting it says nothing, so add any other name that your
# users' mail programs have for Trash.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables"];

if environment :matches "imap.mailbox" [
    "Junk", "Trash", "Trash.*", "Trash/*", "*.Trash", "*/Trash", "Bin", "Deleted*",
    "Papierkorb", "Gelöschte*", "Corbeille", "Éléments supprimés", "Papelera",
    "Elementos eliminados", "Cestino", "Lixeira", "Prullenbak", "Kosz", "Çöp*", "Корзина", "ゴミ箱"
] {
    stop;
}

if environment :matches "imap.user" "*" {
    pipe :copy "imapsieve-learn" ["ham", "${1}"];
}
