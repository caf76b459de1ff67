version: 1
mutate: pods=/mutate
validate: pods=/validate
command: python3 app.py
