"""The public data sets' files and their MD5 checksums, as their publishers list them."""

TOP = {
    "train": "45663819f47c13724f67eb0fd80bfa5c",
    "val": "dca4b7248027618f041f9baa86d360fc",
    "test": "13163479dee30a5fe546e4536cc3d04d",
}

_PYTHIA = [
    "f5d052f10a79c6e8b9382637aca0ef52",
    "f6a1081c76a47386bc11abcf0e499552",
    "2628367c57ba598f4473c870d1381041",
    "dd3ad998b0a1bd9acea2ecf029a8a921",
    "a56d6bb98361b55382aa8c06225e05d8",
    "266c688e9e6ff1cd20840692d45eaaf8",
    "95a9f7e555fb7b1073967056b9030b11",
    "4ae72aaabe121bd489532c99a6bdde95",
    "a2b80bd4199468fde4f302d346a8c9d8",
    "1157cbace488c70c9dcfc250f3345b06",
    "4b424b553e1e7f852e47ea9904bc2dcf",
    "ccd29c9d1abb34dd7cfb48cfc57a9695",
    "1ed1f6f19fb8439c9811dced41d5127d",
    "af45818c361e11ca9b3adaba30db06ad",
    "488ced3ea409d7e2b196da67f7d182ec",
    "c5e083019de6cd6a0ef12bcec1ea566b",
    "48605d55edff665f0c7d2f800b5a622e",
    "8fd47760957b5fd9adec9048b50cd1a9",
    "d43d611484b55391e891ba31c605f792",
    "6753508e34014cc69714a01fca20ec38",
]
_HERWIG = [
    "a9de310c35c5a83ea592ef93070ff2f3",
    "d6ff8cc5c6192309fba915114fdc8358",
    "625bc4a0619b5b2551e273be493c6092",
    "821b293d4e68db8b2bd40a1732d1d865",
    "415dded70fca2ae5e555cdee776724d8",
    "242e23df1b837b9afac880383157a161",
    "068eb955146f773c1b5815dd3424c434",
    "e0212b768f57344ae60df7783ba5ba25",
    "d1a082794c84d2b0cc159034cf4d44b6",
    "f2e1c99033a2ff7d97d9968d394333ba",
    "5eab363df8bdff106f53858e60fe7ed1",
    "2b365047d797207009e3b40f3ec71669",
    "02317fda982357aa3874fd8c6c0e5863",
    "a102b2056cc08e7c7a9312461151e749",
    "628acd4a4e7b39d8b8e3675f4d91a3d0",
    "f19512ae26b5a54930bb57d7b3ab8672",
    "c71796ceae838945710c53ce95a33297",
    "b9e26d977f8b0e638f5db42cd1c3bcee",
    "6339009c2f5e06ac3c7b2ddade3b3e68",
    "efdec3aa9194e835f2773be6fb424054",
]
QUARK_GLUON = {"pythia": (3164691, _PYTHIA), "herwig": (3066475, _HERWIG)}
QUARK_GLUON_SPLITS = {"train": range(16), "val": range(16, 18), "test": range(18, 20)}
QUARK_GLUON_FILE_JETS = 100_000

JETCLASS = {
    "train": {
        "JetClass_Pythia_train_100M_part0.tar": "de4fd2dca2e68ab3c85d5cfd3bcc65c3",
        "JetClass_Pythia_train_100M_part1.tar": "9722a359c5ef697bea0fbf79bf50f003",
        "JetClass_Pythia_train_100M_part2.tar": "1e9f66cd1f915f9d10e90ae1d7761720",
        "JetClass_Pythia_train_100M_part3.tar": "47348fc8985319fa4806da87500482fa",
        "JetClass_Pythia_train_100M_part4.tar": "6b0ce16bd93b442a8d51914466990279",
        "JetClass_Pythia_train_100M_part5.tar": "416e347512e716de51d392bee327b8e9",
        "JetClass_Pythia_train_100M_part6.tar": "e9b9c1557b1b39bf0a16e4ab631ae451",
        "JetClass_Pythia_train_100M_part7.tar": "5bfc6cb285ccb7680cefa9ac82ad1a2e",
        "JetClass_Pythia_train_100M_part8.tar": "540c1a0d66dfad78d2b363c5740ccf86",
        "JetClass_Pythia_train_100M_part9.tar": "668f40b3275167ff7104c48317c0ae2a",
    },
    "val": {"JetClass_Pythia_val_5M.tar": "7235ccb577ed85023ea3ab4d5e6160cf"},
    "test": {"JetClass_Pythia_test_20M.tar": "64e5156d26d101adeb43b8388207d767"},
}
JETCLASS_ARCHIVE_JETS = 10_000_000
