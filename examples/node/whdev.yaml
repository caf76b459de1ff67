version: 1
mutate: pods=/mutate
validate: pods=/validate
command: node app.js
