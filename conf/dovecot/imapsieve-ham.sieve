# A message was taken out of Junk. Deleting it says nothing, so add any other name that your
# users' mail programs have for Trash.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables", "regex"];

if environment :regex "imap.mailbox" "^(INBOX[./])?([^./]*)" {
    set "top_folder" "${2}";
}

if string :is "${top_folder}" [
    "Junk", "Trash", "Bin", "Deleted", "Deleted items", "Deleted messages", "Expunged",
    "Papierkorb", "Gelöscht", "Gelöschte elemente", "Gelöschte objekte", "Corbeille",
    "Éléments supprimés", "Papelera", "Elementos eliminados", "Paperera", "Cestino",
    "Posta eliminata", "Lixeira", "Lixo", "Reciclagem", "Itens excluídos",
    "Itens eliminados", "Prullenbak", "Prullenmand", "Verwijderde items", "Papperskorg",
    "Papperskorgen", "Borttaget", "Borttagna objekt", "Papirkurv", "Slettede elementer",
    "Slettet post", "Roskakori", "Poistetut", "Kosz", "Elementy usunięte", "Koš", "Kôš",
    "Odstraněná pošta", "Kuka", "Törölt elemek", "Coș de gunoi", "Çöp", "Çöp kutusu",
    "Silinmiş öğeler", "Silinmiş Öğeler", "Κάδος απορριμμάτων", "Διαγραμμένα",
    "Корзина", "Удаленные", "Удалённые", "Кошик", "Видалені", "אשפה", "المهملات", "ゴミ箱",
    "ごみ箱", "削除済みアイテム", "已删除", "已删除邮件", "废件箱", "垃圾桶", "刪除的郵件", "휴지통", "지운 편지함",
    "Thùng rác"
] {
    stop;
}

if environment :matches "imap.user" "*" {
    pipe :copy "imapsieve-learn" ["ham", "${1}"];
}
