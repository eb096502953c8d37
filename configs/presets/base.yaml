# For one GPU: RT-DETR-R18, trained on COCO. Every other setting has its default.
train: {init: PekingU/rtdetr_r18vd}
