title: Hoofprint
