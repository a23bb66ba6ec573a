from scrapy_history.alerts.chat_text import field_words


def test_a_members_name_keeps_its_brackets_and_makes_no_link():
    assert field_words("colours[blue].sizes[L]") == "colours[blue].sizes[L]"
    assert field_words('sizes["a](b) <c>"].price') == 'sizes("a)(b) ‹c›").price'
