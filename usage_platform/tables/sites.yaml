# The sites that decide a session's channel, by kind.
#
#   example.com     that host and all below it
#   example.*       the same under any country's ending (example.de, example.co.uk), and `utm_source=example`
#   '*.example.com' only the hosts below it, but for www
#   example         only `utm_source=example`
#
# The longest entry that matches a host counts. Where a kind has `subdomains`, its owners run other services
# too, so an entry holds only for the host itself, for these and for two-letter ones (cn.bing.com).

search:
  subdomains: [www, www2, m, r, search, images, image, lens, html, lite, safe, start, noai, suche, wap, mobile]
  sites: [
    google.*, bing.*, yahoo.*, duckduckgo.*, baidu.*, yandex.*, ecosia.*, qwant.*, startpage.*, naver.*, daum.*,
    seznam.*, sogou.*, aol.*, kagi.*, mojeek.*, dogpile.*, lycos.*, rambler.*, coccoc.*, swisscows.*, metager.*,
    presearch.*, petalsearch.*, ask.com, ask, search.brave.com, brave, so.com, ya.ru, sm.cn, yep.com,
    syndicatedsearch.goog, search.myway.com, search.goo.ne.jp, search.nate.com, search.zum.com, go.mail.ru,
    suche.web.de, suche.gmx.net, suche.t-online.de, search.lilo.org, oceanhero.today,
  ]

ai:
  sites: [
    chatgpt.*, chat.openai.com, openai, claude.ai, claude, perplexity.*, gemini.google.com, gemini,
    bard.google.com, aistudio.google.com, notebooklm.google.com, copilot.microsoft.com, copilot.com, copilot,
    copilot.cloud.microsoft, m365.cloud.microsoft, edgeservices.bing.com, chat.deepseek.com, deepseek, grok.com,
    grok, meta.ai, chat.mistral.ai, poe.com, you.com, phind.com, pi.ai, duck.ai, chat.qwen.ai, kimi.com,
    kimi.moonshot.cn, doubao.com, yuanbao.tencent.com, yiyan.baidu.com, felo.ai, genspark.ai,
  ]

social:
  sites: [
    facebook.*, fb.com, fb.me, fb, meta, instagram.*, ig, messenger.com, messenger, threads.net, threads.com,
    threads, twitter.*, x.com, t.co, linkedin.*, lnkd.in, pinterest.*, pin.it, reddit.*, redd.it, tiktok.*,
    snapchat.*, whatsapp.*, wa.me, telegram.org, telegram.me, telegram, t.me, discord.*, discordapp.com, bsky.*,
    bluesky, mastodon.*, tumblr.*, quora.*, vk.*, ok.ru, weibo.*, wechat.*, weixin.qq.com, line.me, xing.*,
    nextdoor.*, meetup.*, medium.com, news.ycombinator.com, lobste.rs, stackoverflow.*, stackexchange.*, yelp.*,
    tripadvisor.*, flickr.*, goodreads.*, douban.*, zhihu.*, xiaohongshu.*, blog.naver.com, cafe.naver.com,
  ]

video:
  sites: [
    youtube.*, youtu.be, youtube-nocookie.com, vimeo.*, twitch.*, dailymotion.*, netflix.*, hulu.*, disneyplus.*,
    bilibili.*, youku.*, iqiyi.*, wistia.*, ted.com, rumble.com, nicovideo.jp, douyin.com,
  ]

shopping:
  subdomains: [www, m, smile, shop, item, listado, articulo]
  sites: [
    amazon.*, ebay.*, etsy.*, walmart.*, alibaba.*, aliexpress.*, mercadolibre.*, mercadolivre.*, shopify.*,
    shop.app, shopzilla.*, idealo.*, pricerunner.*, shopping.google.*, shopping.yahoo.*, shopping.naver.com,
  ]

webmail:
  sites: [
    mail.google.com, mail.yahoo.*, mail.aol.com, mail.yandex.*, mail.naver.com, mail.daum.net, mail.proton.me,
    outlook.live.com, outlook.office.com, outlook.office365.com, outlook.cloud.microsoft, e.mail.ru,
    mail.zoho.*, app.fastmail.com, email.seznam.cz, mail.qq.com, mail.163.com,
  ]

# A visitor who comes back from paying or signing in was not sent by these.
pass_through:
  sites: [
    paypal.*, stripe.com, klarna.*, adyen.com, mollie.com, braintreegateway.com, worldpay.com, authorize.net,
    checkout.com, afterpay.com, affirm.com, sofort.com, ideal.nl, payu.*, razorpay.com, paddle.com, squareup.com,
    alipay.com, 2checkout.com, opayo.co.uk, sagepay.com, mercadopago.*, cardinalcommerce.com, arcot.com,
    pay.google.com, pay.shopify.com, checkout.shopify.com, pay.amazon.*, payments.amazon.*,
    accounts.google.*, accounts.youtube.com, appleid.apple.com, account.apple.com, login.microsoftonline.com,
    login.microsoft.com, login.live.com, login.windows.net, myapps.microsoft.com, myapplications.microsoft.com,
    login.yahoo.com, login.salesforce.com, id.atlassian.com, sso.jumpcloud.com, console.jumpcloud.com,
    '*.okta.com', '*.okta-emea.com', '*.oktapreview.com', '*.auth0.com', '*.onelogin.com', '*.pingone.com',
    '*.pingone.eu', '*.duosecurity.com', '*.b2clogin.com', '*.ciamlogin.com', '*.amazoncognito.com',
    '*.awsapps.com', '*.cloudflareaccess.com', '*.accounts.dev', '*.authkit.app', '*.kinde.com',
  ]

# Hosts that are plain referrers, though a shorter entry above would claim them.
other:
  sites: [
    search.google.com, developers.facebook.com, developer.x.com, engineering.fb.com, developer.okta.com,
    support.okta.com, help.okta.com, community.auth0.com, docs.stripe.com, developer.paypal.com,
  ]

# Android apps name themselves as `android-app://<package>`.
android_apps:
  com.google.android.googlequicksearchbox: www.google.com
  com.google.android.gm: mail.google.com
  com.google.android.youtube: youtube.com
  com.google.android.apps.bard: gemini.google.com
  com.openai.chatgpt: chatgpt.com
  com.anthropic.claude: claude.ai
  ai.perplexity.app.android: perplexity.ai
  com.facebook.katana: facebook.com
  com.instagram.android: instagram.com
  com.linkedin.android: linkedin.com
  com.twitter.android: twitter.com
  com.reddit.frontpage: reddit.com
  com.pinterest: pinterest.com
  org.telegram.messenger: t.me
