version: 1
mutate: pods=/mutate
validate: pods=/validate
command: java Webhook.java
